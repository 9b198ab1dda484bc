<!-- The Motoman SIA5's joints, from its published dimensions. Its links are plain capsules. -->
<mujoco model="sia5">
  <default>
    <geom type="capsule" density="900" rgba="0.15 0.3 0.7 1"/>
  </default>
  <worldbody>
    <body name="base">
      <geom type="cylinder" size="0.09 0.09" pos="0 0 0.092"/>
      <body name="s" pos="0 0 0.31">
        <joint name="S" axis="0 0 1" range="-180 180"/>
        <geom size="0.065" fromto="0 0 -0.1 0 0 0"/>
        <body name="l">
          <joint name="L" axis="0 1 0" range="-110 110"/>
          <geom size="0.055" fromto="0 0 0 0 0 0.14"/>
          <body name="e" pos="0 0 0.27">
            <joint name="E" axis="0 0 1" range="-170 170"/>
            <geom size="0.05" fromto="0 0 -0.08 0.085 0 0"/>
            <body name="u" pos="0.085 0 0">
              <joint name="U" axis="0 -1 0" range="-90 115"/>
              <geom size="0.048" fromto="0 0 0 0.12 0 0.06"/>
              <body name="r" pos="0.27 0 0.06">
                <joint name="R" axis="-1 0 0" range="-180 180"/>
                <geom size="0.045" fromto="-0.11 0 0 0 0 0"/>
                <body name="b">
                  <joint name="B" axis="0 -1 0" range="-110 110"/>
                  <geom size="0.04" fromto="0 0 0 0.09 0 0"/>
                  <body name="t" pos="0.134 0 0">
                    <joint name="T" axis="-1 0 0" range="-180 180"/>
                    <geom type="cylinder" size="0.035" fromto="-0.01 0 0 0.011 0 0"/>
                    <body name="tool0" pos="0.011 0 0" zaxis="1 0 0"/>
                  </body>
                </body>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
</mujoco>
